"""How a p-value is printed."""

LEAST_P_VALUE = 1e-3


def format_p_value(p_value: float) -> str:
    """A p-value as text. It is calibrated near 0.01, so far below that it is only a bound."""
    return f"< {LEAST_P_VALUE:g}" if p_value < LEAST_P_VALUE else f"{p_value:.2g}"
