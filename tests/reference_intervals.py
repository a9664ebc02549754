"""The default confidence interval, by root finding in place of the closed form."""

import scipy.optimize
import scipy.stats


def compute_envelope(values, confidence=0.95):
    size = len(values)
    skew = scipy.stats.skew(values) / size**0.5
    quantile = scipy.stats.t.ppf((1 + confidence) / 2, size - 1)

    def compute_residual(t, target):
        return t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6 - target

    roots = [scipy.optimize.brentq(compute_residual, -1e3, 1e3, q) for q in (quantile, -quantile)]
    ends = [
        float(values.mean()) - t * scipy.stats.sem(values) for t in (*roots, quantile, -quantile)
    ]
    return min(ends), max(ends)
