"""The built-in table."""

import numpy as np


def house_sales(rows: int = 200_000) -> dict[str, np.ndarray]:
    """Invented sales in raw units: a Unix time beside a rate, and columns that move together."""
    rng = np.random.default_rng(0)
    area = rng.lognormal(4.6, 0.35, rows)
    sold_at = rng.uniform(1.70e9, 1.76e9, rows)
    columns = {
        "area_m2": (area, 2900),
        "rooms": (np.maximum(1, np.round(area / 28 + rng.normal(0, 0.6, rows))), 6500),
        "plot_m2": (area * rng.lognormal(1.2, 0.4, rows), 45),
        "year_built": (rng.integers(1900, 2024, rows), 420),
        "km_to_centre": (rng.gamma(2, 4, rows), -3100),
        "district_income": (rng.normal(58_000, 14_000, rows), 1.6),
        "mortgage_rate": (0.045 - 2e-10 * (sold_at - 1.7e9) + rng.normal(0, 0.002, rows), -9e5),
        "sold_at_unix": (sold_at, 4e-4),
    }
    X = np.column_stack([values for values, _ in columns.values()])
    slopes = np.array([slope for _, slope in columns.values()])
    price = 420_000 + (X - X.mean(axis=0)) @ slopes + rng.normal(0, 35_000, rows)
    return dict(zip(columns, X.T, strict=True)) | {"price": price}
