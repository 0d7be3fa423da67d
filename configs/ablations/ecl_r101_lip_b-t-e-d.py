# Table 5, B + T + E + D. The last row, with the auxiliary loss, is ecl_r101_lip.py.
_base_ = "../ecl_r101_lip.py"

model = dict(auxiliary_head=None)
