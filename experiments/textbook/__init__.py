"""Standard results of the field: Sutton and Barto (2018), and Ghiassian and Sutton (2021)."""
