# What a Ray job needs on nodes that have Ray but not rltst. The code travels with --working-dir.
# Packages that the nodes' image has already, such as a CUDA build of torch, are left as they are.
pip:
  packages:
    - filelock>=3.15
    - fsspec>=2024.2
    - huggingface-hub>=1
    - ijson>=3.5,<4
    - jinja2>=3.1,<4
    - msgspec>=0.19,<1
    - numpy>=2,<3
    - psutil>=6
    - pyarrow>=20
    - pydantic>=2.9,<3
    - pyyaml>=6,<7
    - ray[default,rllib,train,tune]>=2.61,<2.62
    - rich>=14
    - safetensors>=0.5,<1
    - tensorboardX>=2.6,<3
    - tokenizers>=0.22,<1
    - torch>=2.11,<3
    - transformers>=5.17,<6
    - typer>=0.20,<1
    - optuna>=4
  pip_check: false
excludes: [".git", ".venv", "/data", "/runs"]
config:
  setup_timeout_seconds: 1800
