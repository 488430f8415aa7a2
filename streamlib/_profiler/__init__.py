"""Where a pipeline's time goes. It wraps a plan from outside, so a pipeline that is not profiled pays nothing."""
