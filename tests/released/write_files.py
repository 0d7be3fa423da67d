"""How `files/` was made. It runs only against the first release, commit ebc0d2c, and its output is never edited.

Export that commit to /tmp/released-source, and in an empty /tmp/released run
`PYTHONPATH=/tmp/released-source python write_files.py`. Then copy that folder to `files/`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.runner import Runner
from PIL import Image
from tools.figures import CLASSES, draw_figure

from mmseg_humanparse.cli import main

# Nothing in this recipe is drawn at random but the order of a batch, so a resumed step has a known loss.
ECL = """\
_base_ = ["data/_base_/models/ecl_mobilenetv3.py", "data/_base_/recipes/quick.py", "data/_base_/datasets/loaders.py"]

dataset = dict(type="ParsingDataset", data_root="data")
train_dataloader = dict(_base_.train_loading, batch_size=4, num_workers=0)
train_dataloader["dataset"].update(dataset)
train_dataloader["dataset"]["pipeline"][0].update(size=(48, 32), scale=(1, 1), flip=0)
val_dataloader = test_dataloader = dict(dataset=dataset, num_workers=0)
auto_scale_lr = dict(base_batch_size=4)
model = dict(
    data_preprocessor=dict(_base_.data_preprocessor, size=(48, 32)),
    backbone=dict(_delete_=True, type="ResNetV1c", depth=18, stem_channels=4, base_channels=4, num_stages=2,
                  strides=(1, 2), dilations=(1, 1), out_indices=(0, 1)),
    neck=dict(in_channels=4, reduction=2),
    decode_head=dict(
        num_classes=12, in_channels=(4, 8), in_index=(0, 1), channels=8, edge_channels=4,
        loss_decode=dict(type="ParsingCrossEntropy", balance=0.5),
        head=dict(in_channels=(4, 8), in_index=(2, 1), channels=8, context_channels=8, detail_channels=4,
                  num_layers=1, num_heads=2, feedforward_channels=8, dropout=0),
    ),
    auxiliary_head=None,
)
optim_wrapper = dict(optimizer=dict(lr=0.02))
train_cfg = dict(max_iters=80, val_interval=40)
default_hooks = dict(checkpoint=dict(interval=60))
randomness = dict(seed=0)
"""
PDN = """\
_base_ = "ecl.py"

model = dict(
    backbone=dict(_delete_=True, type="PrioriAttentionBackbone", backbone=_base_.model.backbone, num_classes=12,
                  stages=["layer1", "layer2"], dictionary="dictionary.safetensors"),
    neck=None,
    decode_head=dict(_delete_=True, type="PDNHead", in_channels=(4, 8), strides=(4, 8), output_stride=4, channels=24,
                     norm_cfg=dict(type="BN"), num_classes=12, loss_decode=dict(type="JointLoss")),
)
priori = dict(epochs=1, lr=1e-3, images_per_class=2)
"""


def humanparse(command):
    assert main(command.split()) == 0


def train(name):
    config = Config.fromfile(f"{name}.py")
    config.work_dir = name
    runner = Runner.from_cfg(config)
    runner.train()
    return runner.message_hub.get_scalar("train/loss").data[0].tolist()


random = np.random.default_rng(0)
for split, count in (("train", 4), ("val", 1)):
    for index in range(count):
        for kind, picture in zip(("images", "masks"), draw_figure(random, 72, 48), strict=True):
            path = Path("drawn", split, kind, f"{split}{index}.{'jpg' if kind == 'images' else 'png'}")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(path)
Path("drawn/labels.txt").write_text("\n".join(CLASSES))
humanparse("prepare folder drawn --out data")
Path("ecl.py").write_text(ECL)
Path("pdn.py").write_text(PDN)

Path("losses.json").write_text(json.dumps(train("ecl")[60:63]))
humanparse("compare ecl --out comparison")
humanparse("export ecl/iter_60.pth ecl.safetensors --config ecl.py")
humanparse("export ecl.safetensors ecl.onnx")
humanparse("dictionary pdn.py")
train("pdn")
humanparse("export pdn/iter_80.pth packed.safetensors --config pdn.py --pack data/images --max-mb 0.06")
for model in ("ecl.safetensors", "ecl.onnx", "packed.safetensors"):
    humanparse(f"predict data/images/val --model {model} --out masks/{model}")

Path("ecl/last_checkpoint").write_text(str(Path("ecl/iter_60.pth").resolve()))  # as if killed after that step
for pattern in ("drawn", "pdn", "dictionary_classifier_*", "ecl/2*"):
    shutil.rmtree(next(Path().glob(pattern)))
for path in [*Path("comparison").glob("*.png"), Path("dictionary.png"), Path("ecl/iter_80.pth"), Path("ecl/ecl.py")]:
    path.unlink()
