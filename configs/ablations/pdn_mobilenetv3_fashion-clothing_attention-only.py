# Table 6: the attention without the joint loss.
_base_ = "../pdn_mobilenetv3_fashion-clothing.py"

model = dict(decode_head=dict(loss_decode=dict(type="ParsingCrossEntropy")))
