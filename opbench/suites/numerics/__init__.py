"""The solvers and random fields that suites share."""
