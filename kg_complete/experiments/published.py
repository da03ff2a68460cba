"""The results that the papers report, with percentages converted to fractions.

CoNE: Wang, Liu, Xu and Sheng 2020. The NTN's searches: Abedini, Keyvanpour and Menhaj 2019.

Row and metric names are part of the interface: `--rows` selects by them, and `--json` prints them.
"""

from typing import NamedTuple


class PublishedTable(NamedTuple):
    title: str
    datasets: tuple[str, ...]
    metrics: tuple[str, ...]
    rows: dict[str, tuple[float | None, ...]]
    """By row name: all metrics of the first dataset, then those of the next. Trailing values may be absent."""

    def get_values(self, row_name: str, dataset: str) -> dict[str, float | None]:
        """Returns the published values of one row on one dataset, by metric."""
        start_index = self.datasets.index(dataset) * len(self.metrics)
        return dict(zip(self.metrics, self.rows[row_name][start_index:], strict=False))


LINK_PREDICTION_TABLES = {
    "table4": PublishedTable(
        "Table 4: link prediction",
        ("fb15k", "wn18"),
        ("mr", "raw hits@10", "hits@10", "mrr"),
        {
            "TransE": (70, 0.434, 0.618, 0.307, 312, 0.763, 0.911, 0.448),
            "DistMult": (120, 0.500, 0.842, 0.705, 901, 0.814, 0.936, 0.822),
            "ComplEx": (133, 0.492, 0.825, 0.724, 895, 0.839, 0.944, 0.941),
            "ANALOGY": (121, 0.505, 0.843, 0.722, 788, 0.843, 0.947, 0.942),
            "ConvE": (51, 0.525, 0.831, 0.660, 360, 0.805, 0.956, 0.943),
            "RotatE": (57, 0.502, 0.846, 0.707, 432, 0.810, 0.953, 0.938),
            "CoNE-TransE": (69, 0.505, 0.785, 0.546, 299, 0.796, 0.942, 0.496),
            "CoNE-ConvE": (50, 0.532, 0.872, 0.737, 337, 0.809, 0.957, 0.946),
            "CoNE-RotatE": (32, 0.517, 0.886, 0.720, 252, 0.823, 0.968, 0.946),
        },
    ),
    "table5": PublishedTable(
        "Table 5: link prediction",
        ("fb15k-237", "wn18rr"),
        ("mr", "mrr", "hits@10", "hits@1"),
        {
            "TransE": (221, 0.242, 0.424, 0.166, 3793, 0.180, 0.457, 0.013),
            "DistMult": (309, 0.224, 0.383, 0.146, 5110, 0.430, 0.490, 0.390),
            "ComplEx": (289, 0.227, 0.391, 0.145, 5261, 0.440, 0.510, 0.410),
            "ANALOGY": (309, 0.227, 0.387, 0.148, 8982, 0.392, 0.410, 0.384),
            "ConvE": (244, 0.316, 0.501, 0.237, 4187, 0.430, 0.520, 0.400),
            "RotatE": (177, 0.338, 0.533, 0.241, 3340, 0.476, 0.571, 0.428),
            "CoNE-TransE": (211, 0.306, 0.485, 0.217, 3542, 0.227, 0.502, 0.064),
            "CoNE-ConvE": (187, 0.334, 0.515, 0.246, 4165, 0.455, 0.527, 0.423),
            "CoNE-RotatE": (147, 0.350, 0.536, 0.258, 2776, 0.494, 0.582, 0.451),
        },
    ),
    "table6": PublishedTable(
        "Table 6: descriptions and neighbors, under TransE",
        ("fb15k", "wn18"),
        ("mr", "hits@10"),
        {
            "TransE": (70, 0.618, 312, 0.911),
            "DKRL (CNN)": (91, 0.674, None, None),
            "Jointly (CBOW)": (92, 0.674, 130, 0.899),
            "Jointly (LSTM)": (90, 0.697, 95, 0.916),
            "Jointly (Att_LSTM)": (73, 0.755, 123, 0.909),
            "CoNE (CBOW)": (80, 0.727, 351, 0.925),
            "CoNE (GCN)": (73, 0.765, 309, 0.936),
            "CoNE (GMN)": (69, 0.785, 299, 0.942),
        },
    ),
    "table7": PublishedTable(
        "Table 7: the number and source of neighbors, under RotatE",
        ("fb15k-237", "wn18rr"),
        ("mr", "hits@10"),
        {
            "RotatE (Baseline)": (177, 0.533, 3340, 0.571),
            "CoNE (ComNei-3)": (172, 0.519, 2791, 0.571),
            "CoNE (ComNei-5)": (170, 0.525, 2718, 0.579),
            "CoNE (ComNei-10)": (169, 0.527, 2702, 0.584),
            "CoNE (ComNei-20)": (147, 0.535, 2667, 0.582),
            "CoNE (LocNei-20)": (168, 0.530, 2707, 0.574),
            "CoNE (SemNei-20)": (177, 0.522, 3126, 0.551),
        },
    ),
    "table8": PublishedTable(
        "Table 8: Hits@10 by predicted side and relation category",
        ("fb15k",),
        ("head 1-1", "head 1-N", "head N-1", "head N-N", "tail 1-1", "tail 1-N", "tail N-1", "tail N-N"),
        {
            "TransE": (0.704, 0.680, 0.393, 0.517, 0.717, 0.382, 0.648, 0.535),
            "ConvE": (0.804, 0.954, 0.617, 0.837, 0.793, 0.677, 0.961, 0.866),
            "RotatE": (0.930, 0.973, 0.571, 0.844, 0.938, 0.803, 0.976, 0.885),
            "CoNE-TransE": (0.853, 0.964, 0.583, 0.801, 0.824, 0.652, 0.956, 0.839),
            "CoNE-ConvE": (0.857, 0.967, 0.677, 0.875, 0.853, 0.796, 0.973, 0.903),
            "CoNE-RotatE": (0.943, 0.974, 0.672, 0.856, 0.952, 0.858, 0.978, 0.897),
        },
    ),
    "controls": PublishedTable(
        "Controls, which the paper lacks: RotatE with equal epoch counts",
        ("fb15k-237", "wn18rr"),
        ("mrr", "hits@10", "hits@1"),
        {"Decoder alone": (), "Shuffled neighbours": (), "Composite neighbours": ()},
    ),
}

DATASET_SIZES = PublishedTable(
    "Table 3: the datasets",
    ("fb15k", "fb15k-237", "wn18", "wn18rr"),
    ("relations", "entities", "train", "valid", "test"),
    {
        "Counts": (
            *(1345, 14951, 483142, 50000, 59071),
            *(237, 14541, 272115, 17535, 20466),
            *(18, 40943, 141442, 5000, 5000),
            *(11, 40943, 86845, 3034, 3134),
        )
    },
)
PARAMETER_COUNTS = PublishedTable(
    "Table 9: parameters with d = 100 and K = 20",
    ("fb15k",),
    ("total",),
    {
        "DKRL (CNN)": (9_300_000,),
        "Jointly (CBOW)": (11_100_000,),
        "Jointly (LSTM)": (11_200_000,),
        "Jointly (Att_LSTM)": (11_200_000,),
        "CoNE (GCN)": (226_000_000,),
        "CoNE (GMN)": (3_400_000,),
    },
)
NEIGHBOR_COUNTS = PublishedTable(
    "Figure 5: words and neighbors per entity",
    ("fb15k-237",),
    ("share with 20", "deviation", "share with 5 or fewer"),
    # The paper's text gives only these values. Its counts of 2,618 and 5,219 entities contradict its fractions.
    {"Description": (), "Local": (0.3589,), "Semantic": (0.1387,), "Composite": (0.5792, 4.4, 0.012)},
)
NTN_SEARCHES = PublishedTable(
    "The NTN paper's Table 2: the searches, to a common cost",
    ("wn11",),
    ("generations", "seconds each", "seconds"),
    {"lbfgs": (28, 300, 8400), "sa": (9, 900, 8100), "ga": (7, 660, 4620), "pso": (8, 900, 7200)},
)
