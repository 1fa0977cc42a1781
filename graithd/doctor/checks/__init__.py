"""The checks of `gr doctor`. Every module in this package is one check, and is named after it.

A module defines `check(context: DoctorContext) -> Iterator[DoctorResult]`. It needs no registration.
"""
