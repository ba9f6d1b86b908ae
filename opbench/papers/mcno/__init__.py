"""What only the MCNO paper (arXiv 2511.18930) needs."""

# The sweep that `opbench sweep` makes where no other is asked for.
N_SWEEP = "mcno.samples=25,50,75,100,150,200"
# The part of it that the reference results have, which --reference makes without training.
REFERENCE_SWEEP = "mcno.samples=25,50,100,200"
