"""The parts of `eval`: what is compared, and the advice that follows."""
