"""Tables, formulas and bases into columns. Nothing here knows a fit."""
