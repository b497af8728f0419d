"""Stage `model_features`: copy the features of a base that does not read the study's."""

from capswitch.config.job_params import ImportedFeatures
from capswitch.config.schema import Section
from capswitch.stages import features
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Task

VERSION = features.VERSION  # it does that stage's work
COSTLY = True


class Params(Section):
    model_features: ImportedFeatures


def select(study: Study, model: str) -> Params:
    return Params(model_features=study.imported(study.params.features.per_model[model]))


def run(params: Params, task: Task) -> None:
    features.copy_features(params.model_features, task, task.out / "features.h5")
