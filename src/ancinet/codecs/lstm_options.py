"""The options of CsiNet-LSTM, and the sizes that they come to."""

from dataclasses import dataclass

from ancinet.codecs.options import GroupOptions, NeuralOptions, RatioOptions
from ancinet.core.arrays import Shape
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import flag, given

DEFAULT_GROUP = 10
DEFAULT_WIDTH = 128
FIRST_SHARE = 0.4  # of a group's numbers: the paper's 1/4 for the first of ten frames, at a mean ratio of 1/16
TAKEN = {"codec", "ratio", "minutes", "epochs", "learning_rate", "denoiser", "group", "first_ratio", "width"}


@dataclass(frozen=True)
class LstmOptions(GroupOptions, NeuralOptions):
    """`ratio` is the mean over a group, its first frame included."""

    def __post_init__(self) -> None:
        for name in given(self).keys() - TAKEN:
            raise AncinetError(f"{flag(name)} does not apply to csinet-lstm")
        super().__post_init__()

    def group_for(self, steps: int, source: str) -> int:
        """The frames in a group, when `source` has `steps` reports a user."""
        if steps < 2:
            raise AncinetError(f"csinet-lstm learns from users over time, and {source} has one report of each")
        return min(DEFAULT_GROUP, steps) if self.group is None else whole_number(self.group, "--group", 2)

    def width_for(self, shape: Shape) -> int:
        """The LSTM's, which is at most a whole frame of `shape`."""
        reals = 2 * shape[0] * shape[1]
        return min(DEFAULT_WIDTH, reals) if self.width is None else whole_number(self.width, "--width", 1, reals)

    def codeword_sizes(self, shape: Shape, group: int) -> tuple[int, int]:
        """The numbers of a first frame, and of a later one. Their mean over a group is never above the ratio's."""
        mean = self.codeword_size(shape)
        total = group * mean
        if self.first_ratio is None:
            first = min(max(round(FIRST_SHARE * total), mean), total - (group - 1), 2 * shape[0] * shape[1])
        else:
            first = RatioOptions(self.first_ratio).codeword_size(shape)
        if first < mean:
            raise AncinetError("--first-ratio must be at least --ratio, which is the mean over a group")
        later = (total - first) // (group - 1)
        if later < 1:
            raise AncinetError(
                f"a first frame of {first} numbers leaves too few of the group's {total} for the others: "
                "lower --first-ratio, or raise --ratio"
            )
        return first, later
