name: dataloader-suite
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  # No `-e .`: MLflow keys the environment on this text, so a second clone would run the first one's code.
  - pip:
      - boto3==1.43.117
      - click==8.5.1
      - cloudpickle==3.1.3
      - deeplake==4.7.4
      - filelock==4.7.0
      - jinja2==3.1.6
      - lightning==2.6.6
      - mlflow==3.18.2
      - numpy==2.4.6
      - nvidia-ml-py==13.620.70
      - optuna==5.1.0
      - packaging==26.3
      - pillow==13.0.0
      - platformdirs==4.16.0
      - plotly==7.3.0
      - psutil==7.2.2
      - pyarrow==26.0.1
      - pydantic==2.14.4
      - pytorch-lightning==2.6.6
      - pyyaml==6.0.5
      - rich==15.0.0
      - scipy==1.17.1
      - smart-open==10.1.0
      - sqlalchemy==2.1.10
      - threadpoolctl==3.8.0
      - torch==2.14.1
      - torchvision==0.29.1
      - tqdm==4.70.2
      - turbojpeg==0.0.2; platform_machine == 'x86_64'
      - uv==0.13.15
      - webdataset==1.0.2
      - xxhash==4.1.0
