"""Calibration, which `metrics/calibration.py` holds."""

from kernmill.metrics.calibration import fit_logits, platt_smoothing

__all__ = ["fit_logits", "platt_smoothing"]
