"""From numbers to bits and back: the range coder, the quantiser, reports and their file."""
