"""The tuned path: the same networks, with less arithmetic."""
