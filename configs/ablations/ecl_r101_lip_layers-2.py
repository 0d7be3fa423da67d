_base_ = "../ecl_r101_lip.py"

model = dict(decode_head=dict(head=dict(num_layers=2)))
