"""Samplers in other libraries' formats. Each module imports its library, so none is imported here."""
