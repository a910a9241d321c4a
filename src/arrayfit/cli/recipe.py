"""What the options ask for, as calls of the public functions."""

from typing import Any, NamedTuple

import arrayfit as af

PENALTIES: dict[str, Any] = {"ridge": af.Ridge, "lasso": af.Lasso, "elasticnet": af.ElasticNet}
LOSSES: dict[str, Any] = {"huber": af.Huber, "bisquare": af.Bisquare}


class Recipe(NamedTuple):
    """`af.<function>(*leading, table, target, *trailing, **options)`"""

    label: str
    function: str
    leading: tuple[Any, ...]
    trailing: tuple[Any, ...]
    options: dict[str, Any]

    def arguments(self, table: Any, target: str | None) -> list[Any]:
        """The positional ones. A formula names its own target."""
        return [*self.leading, table, *filter(None, [target]), *self.trailing]

    def run(self, table: Any, target: str | None) -> Any:
        return getattr(af, self.function)(*self.arguments(table, target), **self.options)

    @property
    def searches(self) -> bool:
        """Whether the result is not a fit, but holds one."""
        return self.function in ("fit_cv", "stepwise")

    @property
    def has_summary(self) -> bool:
        return self.options.get("solver") != "gradient"

    @property
    def streams(self) -> bool:
        """Whether an Accumulator serves in place of the rows."""
        needs_rows = {"loss", "cov", "clusters"} & self.options.keys() or not self.has_summary
        return (self.function == "fit" or self.searches) and not needs_rows


class ModelOptions(NamedTuple):
    """The options of `arrayfit fit` that choose the model."""

    formula: str | None
    degrees: list[int]
    curves: list[str]
    penalty: str | None
    alpha: float | None
    l1_ratio: float | None
    folds: int | None
    shuffle: bool
    seed: int
    standardize: bool
    loss: str | None
    stepwise: bool
    direction: str | None
    criterion: str | None
    cov: str | None
    solver: str
    intercept: bool

    @property
    def cross_validates(self) -> bool:
        return self.penalty is not None and self.alpha is None


def recipes(asked: ModelOptions, roles: dict[str, str]) -> list[Recipe]:
    """One for each degree and curve. Options that a function cannot take are refused by it."""
    _require_partners(asked)
    options: dict[str, Any] = _given(weights=roles.get("weights"), clusters=roles.get("clusters"))
    options["missing"] = "drop"
    options |= _given(
        intercept=None if asked.intercept else False,
        solver=None if asked.solver == "auto" else asked.solver,
        cov=asked.cov or None,
        loss=LOSSES[asked.loss]() if asked.loss else None,
    )
    if asked.curves:
        others = [name for name in ("penalty", "stepwise", "formula") if getattr(asked, name)]
        for name in sorted({*options, *roles, *others} - {"weights", "missing"}):
            flag = "no-intercept" if name == "intercept" else name
            raise ValueError(f"--curve cannot be combined with --{flag}.")

    found = [Recipe(name, "fit_curve", (name,), (), options) for name in asked.curves]
    for degree in asked.degrees:
        basis = {"basis": af.Polynomial(degree)} if degree > 1 else {}
        found.append(_linear(f"degree {degree}", asked, roles.get("groups"), options | basis))
    return found or [_linear("linear", asked, roles.get("groups"), options)]


def _linear(label: str, asked: ModelOptions, groups: str | None, options: dict[str, Any]) -> Recipe:
    penalty = _given(standardize=asked.standardize, l1_ratio=asked.l1_ratio)
    if asked.stepwise or asked.cross_validates:
        _require_searchable(asked, {"groups": groups, "formula": asked.formula} | options)
    if asked.stepwise:
        own = _given(direction=asked.direction, criterion=asked.criterion, penalty=asked.penalty)
        return Recipe(label, "stepwise", (), (), options | own)
    if asked.cross_validates:
        drawing = {"seed": asked.seed} if asked.shuffle else {"shuffle": False}
        own = penalty | {"folds": asked.folds or 5} | drawing
        return Recipe(label, "fit_cv", (), (asked.penalty,), options | own)
    if asked.penalty:
        options = options | {"penalty": PENALTIES[asked.penalty](asked.alpha, **penalty)}
    if asked.formula:
        return Recipe(label, "fit_formula", (asked.formula,), (), options | _given(groups=groups))
    if groups:
        return Recipe(label, "fit_groups", (), (groups,), options)
    return Recipe(label, "fit", (), (), options)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _require_searchable(asked: ModelOptions, options: dict[str, Any]) -> None:
    for name in filter(options.get, ("groups", "formula", "loss", "cov", "clusters", "solver")):
        if asked.stepwise:
            raise ValueError(f"--stepwise cannot be combined with --{name}.")
        cure = " Give it an --alpha." if name in ("groups", "formula", "solver") else ""
        raise ValueError(f"a cross-validated --penalty cannot be combined with --{name}.{cure}")


def _require_partners(asked: ModelOptions) -> None:
    draws_folds = asked.folds or not asked.shuffle
    needs = {
        "--alpha needs --penalty": asked.alpha is not None and not asked.penalty,
        "--no-standardize needs --penalty": not asked.standardize and not asked.penalty,
        "--l1-ratio needs --penalty elasticnet": asked.l1_ratio is not None
        and asked.penalty != "elasticnet",
        "--folds and --no-shuffle need --penalty without --alpha": draws_folds
        and not asked.cross_validates,
        "--direction and --criterion need --stepwise": (asked.direction or asked.criterion)
        and not asked.stepwise,
        "--degree must be 1 or more": any(degree < 1 for degree in asked.degrees),
    }
    for message, applies in needs.items():
        if applies:
            raise ValueError(f"{message}.")
