"""A clinic's own results: the case store, cohorts, the audit and optimised constants."""
