"""Operations on types of under a byte, and the calibration of scales."""
