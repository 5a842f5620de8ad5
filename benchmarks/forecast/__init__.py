"""The accuracy and the speed of `ft.forecast`."""
