"""About how long training and scoring take on two CPU cores. A search corrects these by what it sees."""

from hwprof.nas.tasks.stereo.crops import CropSampler
from hwprof.nas.tasks.stereo.refinement.steps import Refinement
from hwprof.zoo.stereo.genotype import Genotype
from hwprof.zoo.stereo.network import deployed_graph, tower_graph

_TRAINING_MACS_A_SECOND, _SCORING_MACS_A_SECOND = 3e10, 8e10
_UPDATE_S, _VALUE_S = 0.015, 7e-9
_SCORE_S, _REFINED_SCORE_S = 1e-8, 2.5e-8
_TRACING_S, _NODE_TRACING_S = 0.8, 0.07


def training_seconds(genotype: Genotype, crops: CropSampler, updates: int) -> float:
    tower = tower_graph(genotype, crops.size(genotype.reach))
    batch_s = crops.recipe.batch * (tower.macs / _TRAINING_MACS_A_SECOND + tower.activation_bytes / 4 * _VALUE_S)
    return _TRACING_S + _NODE_TRACING_S * len(tower.nodes) + updates * (_UPDATE_S + batch_s)


def scoring_seconds_a_pixel(genotype: Genotype, disparities: int, refinement: Refinement) -> float:
    rows, columns = 200, 1000
    macs = deployed_graph(genotype, (rows, columns), disparities).macs / (rows * columns)
    return macs / _SCORING_MACS_A_SECOND + disparities * (_REFINED_SCORE_S if refinement.needing_scores else _SCORE_S)
