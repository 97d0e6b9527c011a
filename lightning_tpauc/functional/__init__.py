"""The mathematics: tensors in and tensors out, with no state and no Lightning."""

from lightning_tpauc.functional._alignment import check_aligned, index_of
from lightning_tpauc.functional._area import (
    TooFewSamplesWarning,
    binary_value,
    exact_values,
    problem_values,
    two_way_partial_auc,
    warn_if_too_few,
)
from lightning_tpauc.functional._bootstrap import values_without
from lightning_tpauc.functional._bundles import Problem
from lightning_tpauc.functional._calculus import derivative, integral_of_inverse, inverse, is_continuous
from lightning_tpauc.functional._certificate import CertifiedThreshold, Certifier
from lightning_tpauc.functional._certified_threshold import certified_threshold
from lightning_tpauc.functional._checks import check_choice, check_open_share, check_positive, check_share
from lightning_tpauc.functional._compiler import never_compiled
from lightning_tpauc.functional._counting import Counter
from lightning_tpauc.functional._devices import float64_device, works_on
from lightning_tpauc.functional._distributed import (
    Span,
    gather_as_sum,
    gather_objects,
    gather_uneven,
    global_batch,
    global_max,
    global_sum,
)
from lightning_tpauc.functional._evidence import likeliest_start, log_evidence
from lightning_tpauc.functional._gathering import samples_on_first, stand_ins_on_first
from lightning_tpauc.functional._histogram import Bounds, bin_of, histogram_bounds, num_bins
from lightning_tpauc.functional._influence import unit_influence
from lightning_tpauc.functional._inputs import (
    IGNORED,
    Average,
    Samples,
    Task,
    TaskName,
    as_tensor,
    check_binary_labels,
    concatenated,
    match_shapes,
    plain_tensor,
    read_binary,
    spread_weights,
)
from lightning_tpauc.functional._labels import (
    MOST_LABELS,
    UNNAMED,
    LeftOut,
    Limit,
    Regions,
    by_label,
    checked_names,
    column_name,
    for_each_label,
    is_for_each,
    one_or_each,
    refuse_unknown_labels,
)
from lightning_tpauc.functional._macro import macro_estimate
from lightning_tpauc.functional._obstacle import cause_text, obstacle_of
from lightning_tpauc.functional._operating_point import (
    OperatingPoint,
    OperatingPoints,
    find_operating_points,
    flagged,
    operating_points,
    rates_at,
)
from lightning_tpauc.functional._pairs import (
    exponential_pair_sum,
    hinge_pair_sum,
    hinge_sums,
    square_pair_sum,
    tiled_pair_sum,
    tiles,
)
from lightning_tpauc.functional._planning import (
    MOST_PLANNED,
    RequiredSamples,
    StudyTooLargeError,
    fpr_for_precision,
    fpr_for_reviews,
    required_samples,
)
from lightning_tpauc.functional._ranking import Tally, tally
from lightning_tpauc.functional._rates import (
    Rate,
    Screening,
    Share,
    best_fpr,
    best_tpr,
    effective_sizes,
    exact_bounds,
    roc_band,
    roc_points,
    screening,
    shares_at,
)
from lightning_tpauc.functional._region import Edges, Region, Scale, Ties, typed_decimal
from lightning_tpauc.functional._significance import Difference, exchange_test, holm, resampled_test, unpaired_shares
from lightning_tpauc.functional._statistics import (
    Comparison,
    Estimate,
    UnreliableIntervalWarning,
    check_method,
    check_resampling,
    compare_two_way_partial_auc,
    estimate_of,
    p_of_chance,
    two_way_partial_auc_interval,
)
from lightning_tpauc.functional._subgroups import By, as_one_column, crossed, members_of, subgroup_names, subgroups_from
from lightning_tpauc.functional._theory import excess_risk_rate, tpauc_risks, upper_bound_condition
from lightning_tpauc.functional._units import (
    aggregated,
    coded_names,
    missing_names,
    positive_units,
    read_units,
    spread_groups,
    warn_if_pooled,
)

__all__ = [
    "TooFewSamplesWarning",
    "UnreliableIntervalWarning",
    "certified_threshold",
    "compare_two_way_partial_auc",
    "excess_risk_rate",
    "operating_points",
    "required_samples",
    "tpauc_risks",
    "two_way_partial_auc",
    "two_way_partial_auc_interval",
    "upper_bound_condition",
]
