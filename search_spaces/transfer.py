"""Pretrained backbones under a new head: a linear one, or one that trains by epochs."""

import math
from collections.abc import Sequence

import keras
import keras_tuner

from results.formatting import format_count
from results.records import AllowedValues, Config, DeviceKind, ScreeningScore
from results.task import Task
from search_spaces.allowed_values import LINEAR_HYPERPARAMETERS
from search_spaces.augmentation import get_augmentation
from search_spaces.backbones import Backbone
from search_spaces.head import apply_head, count_head_weights, describe_head
from search_spaces.inputs import FeatureInput, FeatureSpec, apply_frozen_blocks
from search_spaces.space import LinearSolver, Partition, Space, TestTimeFlip

LINEAR_SOLVERS = ["ridge", "logistic"]
ADAM_HYPERPARAMETERS = {
    "head",
    "square_root",
    "dropout",
    "learning_rate",
    "backbone_rate_share",
    "augment",
}
FEATURE_POOLINGS = {
    "all": ("multilayer", "final"),
    "multilayer": ("multilayer",),
    "final": ("final",),
}
# "final" is the average with whatever the pretrained classifier applies around it, such as a norm.
HEAD_POOLINGS = {"average": "final", "max": "max"}
FINE_TUNING_AUGMENTATION = {"flip": True, "crop": 0.3, "colour": 0.2}

MAX_EPOCHS = {"cpu": 9, "gpu": 18}
ADAM_TRIAL_FRACTION = {"cpu": 0.15, "gpu": 0.3}
MAX_HEAD_WEIGHTS = 50e6
MIN_INPUT_SIZE = 32
MIN_COMBINED_SIZE_RATIO = 0.75
MAX_LOGISTIC_CLASSES = 200  # each L-BFGS iteration takes time in proportion to the class count
MAX_FLOAT32_CPU_MACS = 15e9  # per image; a costlier backbone is screened at a smaller size
# Per image on a CPU: for fine-tuned blocks, and for a pass that is repeated on a second view.
MAX_REPEATED_CPU_MACS = 1e9
# On a CPU, an epoch of fine-tuning takes as long as twenty of a head alone.
FINE_TUNING_ACCEPTANCE_PROBABILITY = {"cpu": 0.2, "gpu": 1.0}


class TransferSpace(Space):
    """Backbones, their pooled layers, frozen depth, input size, head and regularization.

    A configuration without `solver` trains with Adam, as presets do.
    """

    epoch_cost_fraction = 0.25  # pretrained layers have less to learn
    is_depth_first = True  # the linear trials come first, and give a good model at once
    max_open_ended_trials = 80  # more would only overfit the validation images
    supports_ensembles = False  # backbones are combined by their features instead
    non_static_hyperparameters = ("learning_rate", "l2_scale")

    def __init__(
        self, task: Task, device_kind: DeviceKind, backbones: tuple[Backbone, ...]
    ) -> None:
        super().__init__(task, device_kind, "transfer")
        self.max_epochs = MAX_EPOCHS[device_kind]
        self._backbones = {backbone.name: backbone for backbone in backbones}

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        hp.Choice("solver", ["adam"] if self.is_for_stock_tuner else [*LINEAR_SOLVERS, "adam"])
        hp.Choice("backbone", list(self._backbones))
        for name, backbone in self._backbones.items():
            with hp.conditional_scope("backbone", [name]):
                self._declare_backbone(hp, backbone)
        hp.Choice("dense_units", [0, 128, 512], default=0)
        with hp.conditional_scope("solver", ["adam"]):
            hp.Choice("head", ["average", "max"])
            hp.Boolean("square_root", default=True)
            hp.Choice("dropout", [0.0, 0.2, 0.5], default=0.2)
            hp.Float("learning_rate", 3e-4, 1e-2, sampling="log", default=2e-3)
        if not self.is_for_stock_tuner:
            with hp.conditional_scope("solver", LINEAR_SOLVERS):
                hp.Choice("second_backbone", ["none", *self._backbones])
                hp.Choice("features", list(FEATURE_POOLINGS))
                hp.Float("l2_scale", 0.1, 10, sampling="log", default=1.0)

    def _declare_backbone(self, hp: keras_tuner.HyperParameters, backbone: Backbone) -> None:
        hp.Choice("input_size", list(backbone.input_sizes.get(self.device_kind)))
        hp.Choice("tuned_blocks", list(backbone.tuned_block_counts.get(self.device_kind)))
        with hp.conditional_scope("tuned_blocks", list(range(1, backbone.block_count))):
            hp.Float("backbone_rate_share", 0.003, 0.1, sampling="log", default=0.02)
            hp.Boolean("augment", default=self.device_kind == "gpu")

    def list_screening_configs(
        self, allowed_values: AllowedValues, has_half_precision: bool
    ) -> list[Config]:
        configs = []
        for name in allowed_values.get("backbone", self._backbones):
            backbone = self._backbones[name]
            sizes = list(backbone.input_sizes.get(self.device_kind))
            if self.device_kind == "cpu":  # each size costs a pass over the images
                max_macs = math.inf if has_half_precision else MAX_FLOAT32_CPU_MACS
                affordable = (s for s in sizes if _count_backbone_macs(backbone, s) <= max_macs)
                sizes = [next(affordable, sizes[-1])]
            configs += [
                {"solver": "ridge", "backbone": name, "input_size": size, "features": "all"}
                for size in allowed_values.get("input_size", sizes)
                if size >= MIN_INPUT_SIZE and allowed_values.get("second_backbone") != [name]
            ]
        return configs

    def combine_screening_configs(self, first: Config, second: Config) -> Config | None:
        """Backbones of one family make much the same errors."""
        families = {
            type(self._backbones[each["backbone"]].architecture) for each in (first, second)
        }
        # One model has one input size, and the second backbone may be too slow at the first's.
        size = min(first["input_size"], second["input_size"])
        if len(families) == 1 or size < MIN_COMBINED_SIZE_RATIO * first["input_size"]:
            return None
        return first | {"second_backbone": second["backbone"], "input_size": size}

    def get_partitions(
        self, allowed_values: AllowedValues, screening: Sequence[ScreeningScore]
    ) -> list[Partition]:
        """The best backbone is searched, and so is each that `allowed_values` names."""
        if not screening:
            return []
        best_scores = {score.backbone: score for score in reversed(screening)}
        best, *partners = (score for score in screening if score.is_selected)
        names = dict.fromkeys([best.backbone, *allowed_values.get("backbone", [])])
        weighted: list[tuple[str, AllowedValues, float]] = []
        for name in filter(best_scores.__contains__, names):
            scores = [best, *partners] if name == best.backbone else [best_scores[name]]
            size = min(score.input_size for score in scores)
            values: AllowedValues = {**allowed_values, "backbone": [name], "input_size": [size]}
            second_backbones = [*(score.backbone for score in scores[1:]), "none"]
            weighted += [(name, *each) for each in self._split_by_solver(values, second_backbones)]
        weights = [weight for *_, weight in weighted]
        return [
            Partition(name, values, weight / sum(weights[: index + 1]), "adam" in values["solver"])
            for index, (name, values, weight) in enumerate(weighted)
        ]

    def _split_by_solver(
        self, values: AllowedValues, second_backbones: list[str]
    ) -> list[tuple[AllowedValues, float]]:
        """A value that the user set rules out the solvers on which it would have no effect."""
        solvers, parts = values.get("solver", [*LINEAR_SOLVERS, "adam"]), []
        linear_values = {"tuned_blocks": [0], "dense_units": [0]}
        if (
            (linear_solvers := [each for each in LINEAR_SOLVERS if each in solvers])
            and all(0 in values.get(name, [0]) for name in linear_values)
            and not values.keys() & ADAM_HYPERPARAMETERS
        ):
            values_of_part = {"second_backbone": second_backbones} | values | linear_values
            weight = 1 - ADAM_TRIAL_FRACTION[self.device_kind]
            parts.append((values_of_part | {"solver": linear_solvers}, weight))
        if "adam" in solvers and not values.keys() & LINEAR_HYPERPARAMETERS:
            parts.append((values | {"solver": ["adam"]}, ADAM_TRIAL_FRACTION[self.device_kind]))
        return parts

    def get_initial_configs(self, allowed_values: AllowedValues) -> list[Config]:
        if allowed_values.get("solver") != ["adam"]:
            return [
                {"solver": solver, "features": features, "second_backbone": second_backbone}
                for second_backbone in allowed_values.get("second_backbone", ["none"])
                for features in FEATURE_POOLINGS
                for solver in LINEAR_SOLVERS[
                    : 1 if self.task.class_count > MAX_LOGISTIC_CLASSES else 2
                ]
            ]
        fine_tuned = [
            {"backbone": name, "tuned_blocks": block_count, "input_size": size}
            for name in allowed_values.get("backbone", self._backbones)
            for block_count in self._backbones[name].tuned_block_counts.get(self.device_kind)[1:2]
            for size in allowed_values.get("input_size", self._backbones[name].input_sizes.cpu)[:1]
        ]
        return [*filter(self.is_within_cost_limit, fine_tuned), {"dense_units": 128}, {}]

    def describe_config(self, config: Config) -> str:
        titles = " + ".join(backbone.title for backbone in self._list_backbones(config))
        tuned_blocks = config["tuned_blocks"]
        if solver := self.get_linear_solver(config):
            head = f"{solver.name} on {config['features']} features"
        else:
            head = (
                "own dense layers" if config.get("backbone_dense_layers") else describe_head(config)
            )
        depth = f"{format_count(tuned_blocks, 'block')} tuned" if tuned_blocks else "frozen"
        return f"{titles}, {config['input_size']} px, {depth}, {head}"

    def count_macs(self, config: Config) -> int:
        return self._count_tuned_macs(config) + self._count_head_weights(config)

    def is_feasible(self, config: Config) -> bool:
        if config["input_size"] < MIN_INPUT_SIZE:
            return False
        if self.get_linear_solver(config):
            is_frozen_linear = not (config["tuned_blocks"] or config["dense_units"])
            return is_frozen_linear and config["second_backbone"] != config["backbone"]
        has_blocks = config["tuned_blocks"] < self._backbones[config["backbone"]].block_count
        return has_blocks and self._count_head_weights(config) <= MAX_HEAD_WEIGHTS

    def is_within_cost_limit(self, config: Config) -> bool:
        if config.get("solver") == "logistic":
            return self.task.class_count <= MAX_LOGISTIC_CLASSES
        macs = self._count_tuned_macs(config)
        if config.get("augment"):
            macs = _count_backbone_macs(self._backbones[config["backbone"]], config["input_size"])
        return self.device_kind == "gpu" or macs <= MAX_REPEATED_CPU_MACS

    def get_acceptance_probability(self, config: Config) -> float:
        return FINE_TUNING_ACCEPTANCE_PROBABILITY[self.device_kind] if config["tuned_blocks"] else 1

    def get_linear_solver(self, config: Config) -> LinearSolver | None:
        if config.get("solver") not in LINEAR_SOLVERS:
            return None
        return LinearSolver(config["solver"], config.get("l2_scale", 1))

    def get_input(self, config: Config) -> FeatureInput:
        backbone, size = self._backbones[config["backbone"]], config["input_size"]
        if self.get_linear_solver(config):
            return FeatureInput(
                tuple(
                    FeatureSpec(each, size, each.block_count, pooling)
                    for each in self._list_backbones(config)
                    for pooling in FEATURE_POOLINGS[config["features"]]
                )
            )
        if config.get("backbone_dense_layers"):
            spec = FeatureSpec(backbone, size, backbone.block_count + 1)
        elif config["tuned_blocks"] or config["head"] == "flatten":
            spec = FeatureSpec(backbone, size, backbone.block_count - config["tuned_blocks"])
        else:
            spec = FeatureSpec(backbone, size, backbone.block_count, HEAD_POOLINGS[config["head"]])
        augmentation = FINE_TUNING_AUGMENTATION if config.get("augment") else {}
        return FeatureInput((spec,), augmentation | get_augmentation(config))

    def uses_mixed_precision(self, config: Config) -> bool:
        return bool(config["tuned_blocks"])

    def starts_from_fitted_head(self, config: Config) -> bool:
        return bool("solver" in config and config["tuned_blocks"] and not config["dense_units"])

    def build_network(
        self, config: Config, size: int | None, training: bool = False
    ) -> keras.Model:
        spec, *other_specs = self.get_input(config).specs
        backbone, width = spec.backbone, sum(each.shape[-1] for each in (spec, *other_specs))
        x = features = keras.Input((*spec.shape[:-1], width))
        if config["tuned_blocks"]:
            x = backbone.apply_blocks(x, spec.block_count, backbone.block_count, trainable=True)
            if config["head"] != "flatten":
                x = backbone.pool_features(x, backbone.block_count, HEAD_POOLINGS[config["head"]])
        # A head that starts at zero sends no random gradient into the pretrained layers.
        head_config = {"output_initializer": "zeros", "dropout": 0, **config}
        logits = apply_head(
            x,
            head_config,
            self.task.class_count,
            "glorot_uniform",
            not backbone.has_nonnegative_features,
        )
        return keras.Model(features, logits)

    def get_retraining_epochs(self, max_epochs: int, has_half_precision: bool) -> int:
        return math.ceil(max_epochs / 2)

    def get_test_time_flip(self, config: Config) -> TestTimeFlip:
        is_cheap = self.get_input(config).count_macs() <= MAX_REPEATED_CPU_MACS
        return "if_invariant" if is_cheap else "never"

    def build_inference_model(self, config: Config, network: keras.Model) -> keras.Model:
        model_input = self.get_input(config)
        pixels = keras.Input((model_input.input_size, model_input.input_size, 3))
        features = apply_frozen_blocks(pixels, model_input.specs)
        joined = keras.layers.Concatenate()(features) if features[1:] else features[0]
        return keras.Model(pixels, network(joined))

    def _list_backbones(self, config: Config) -> list[Backbone]:
        names = config["backbone"], config.get("second_backbone", "none")
        return [self._backbones[name] for name in names if name != "none"]

    def _count_tuned_macs(self, config: Config) -> int:
        backbone = self._backbones[config["backbone"]]
        start = backbone.block_count - config["tuned_blocks"]
        return backbone.count_macs(config["input_size"], start, backbone.block_count)

    def _count_head_weights(self, config: Config) -> int:
        if self.get_linear_solver(config):
            return (
                sum(each.shape[0] for each in self.get_input(config).specs) * self.task.class_count
            )
        backbone = self._backbones[config["backbone"]]
        shape = backbone.get_output_shape(config["input_size"], backbone.block_count)
        return count_head_weights(config, shape, self.task.class_count)


def _count_backbone_macs(backbone: Backbone, input_size: int) -> int:
    return backbone.count_macs(input_size, 0, backbone.block_count)
