"""What the options ask for, as calls of the public functions."""

from typing import Any, NamedTuple

import arrayfit as af
from arrayfit.estimators.penalties import PENALTIES

LOSSES: dict[str, Any] = {"huber": af.Huber, "bisquare": af.Bisquare}


class Recipe(NamedTuple):
    """`af.<function>(*leading, table, target, *trailing, **options)`"""

    label: str
    function: str
    leading: tuple[Any, ...]
    trailing: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def streams(self) -> bool:
        """Whether a summary of the rows serves."""
        needs_rows = {"loss", "cov", "clusters"} & self.options.keys() or self.options.get(
            "solver"
        ) == "gradient"
        return self.function in ("fit", "fit_cv", "stepwise") and not needs_rows


class Wishes(NamedTuple):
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


def recipes(wishes: Wishes, roles: dict[str, str]) -> list[Recipe]:
    """One for each degree and curve. Options that a function cannot take are refused by it."""
    _require_partners(wishes)
    options: dict[str, Any] = {role: column for role, column in roles.items() if role != "groups"}
    options |= {"missing": "drop"}
    options |= {} if wishes.intercept else {"intercept": False}
    options |= {} if wishes.solver == "auto" else {"solver": wishes.solver}
    options |= {"cov": wishes.cov} if wishes.cov else {}
    options |= {"loss": LOSSES[wishes.loss]()} if wishes.loss else {}
    if wishes.curves:
        given = {
            *options,
            *roles,
            *(name for name in ("penalty", "stepwise", "formula") if getattr(wishes, name)),
        }
        for name in sorted(given - {"weights", "missing"}):
            flag = "no-intercept" if name == "intercept" else name
            raise ValueError(f"--curve cannot be combined with --{flag}.")

    found = [Recipe(name, "fit_curve", (name,), (), options) for name in wishes.curves]
    for degree in wishes.degrees or ([] if found else [0]):
        basis = {"basis": af.Polynomial(degree)} if degree > 1 else {}
        found.append(
            _linear(
                f"degree {degree}" if degree else "linear",
                wishes,
                roles.get("groups"),
                options | basis,
            )
        )
    return found


def _linear(label: str, wishes: Wishes, groups: str | None, options: dict[str, Any]) -> Recipe:
    penalty: dict[str, Any] = {"standardize": wishes.standardize} | (
        {} if wishes.l1_ratio is None else {"l1_ratio": wishes.l1_ratio}
    )
    searches = wishes.stepwise or (wishes.penalty and wishes.alpha is None)
    given = {"groups": groups, "formula": wishes.formula} | options
    for name in ("groups", "formula", "loss", "cov", "clusters", "solver"):
        if searches and given.get(name):
            search = "--stepwise" if wishes.stepwise else "a cross-validated --penalty"
            has_cure = not wishes.stepwise and name in ("groups", "formula", "solver")
            raise ValueError(
                f"{search} cannot be combined with --{name}." + " Give it an --alpha." * has_cure
            )
    if wishes.stepwise:
        own = {
            name: value
            for name in ("direction", "criterion", "penalty")
            if (value := getattr(wishes, name))
        }
        return Recipe(label, "stepwise", (), (), options | own)
    if searches:
        folds = {"folds": wishes.folds or 5}
        folds |= {"seed": wishes.seed} if wishes.shuffle else {"shuffle": False}
        return Recipe(label, "fit_cv", (), (wishes.penalty,), options | penalty | folds)
    if wishes.penalty:
        options = options | {"penalty": PENALTIES[wishes.penalty](wishes.alpha, **penalty)}
    if wishes.formula:
        return Recipe(
            label,
            "fit_formula",
            (wishes.formula,),
            (),
            options | ({"groups": groups} if groups else {}),
        )
    return Recipe(
        label, "fit_groups" if groups else "fit", (), (groups,) if groups else (), options
    )


def _require_partners(wishes: Wishes) -> None:
    needs = {
        "--alpha needs --penalty": wishes.alpha is not None and not wishes.penalty,
        "--no-standardize needs --penalty": not wishes.standardize and not wishes.penalty,
        "--l1-ratio needs --penalty elasticnet": wishes.l1_ratio is not None
        and wishes.penalty != "elasticnet",
        "--folds and --no-shuffle need --penalty without --alpha": (
            wishes.folds or not wishes.shuffle
        )
        and (not wishes.penalty or wishes.alpha is not None),
        "--direction and --criterion need --stepwise": (wishes.direction or wishes.criterion)
        and not wishes.stepwise,
        "--degree must be 1 or more": any(degree < 1 for degree in wishes.degrees),
    }
    for message, applies in needs.items():
        if applies:
            raise ValueError(f"{message}.")
