_base_ = "loaders.py"

num_classes = 19
dataset = dict(type="UTFPRSBD3Dataset", data_root=r"{{$DATA_ROOT:data/utfpr-sbd3}}")
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dataset)
