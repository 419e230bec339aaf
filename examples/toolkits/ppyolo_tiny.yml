# A narrow PP-YOLO Tiny, with the kinds of augmentation that the full one is trained with.
architecture: YOLOv3
metric: COCO
num_classes: 2
epoch: 3
snapshot_epoch: 1
log_iter: 1
worker_num: 2
use_gpu: false
use_ema: true

YOLOv3: {backbone: MobileNetV3, neck: PPYOLOTinyFPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}
MobileNetV3: {model_name: small, scale: 0.35, feature_maps: [9, 12], extra_block_filters: []}
PPYOLOTinyFPN: {detection_block_channels: [16, 16], drop_block: true}
YOLOv3Head:
  anchors: &anchors [[8, 8], [16, 16], [24, 24], [40, 40]]
  anchor_masks: &anchor_masks [[2, 3], [0, 1]]
  loss: YOLOv3Loss
YOLOv3Loss: {downsample: &strides [32, 16]}

LearningRate:
  base_lr: 0.002
  schedulers:
    - !PiecewiseDecay {gamma: 0.1, milestones: [2]}
    - !LinearWarmup {start_factor: 0.1, steps: 3}
OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}
  regularizer: {type: L2, factor: 0.0005}

TrainDataset:
  name: COCODataSet
  image_dir: .
  anno_path: annotations.json
  data_fields: [image, gt_bbox, gt_class, is_crowd]
TrainReader:
  batch_size: 4
  mixup_epoch: 2
  sample_transforms:
    - Decode: {}
    - Mixup: {}
    - RandomDistort: {}
    - RandomExpand: {ratio: 2}
    - RandomCrop: {}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize: {target_size: [96, 128], random_interp: true, keep_ratio: false}
    - NormalizeBox: {}
    - PadBox: {num_max_boxes: 4}
    - BboxXYXY2XYWH: {}
    - NormalizeImage: {}
    - Permute: {}
    - Gt2YoloTarget: {anchors: *anchors, anchor_masks: *anchor_masks, downsample_ratios: *strides}
TestReader:
  sample_transforms: []
