channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - accelerate==1.16.0
      - bitsandbytes==0.51.0
      - h5py==3.16.0
      - jinja2==3.1.6
      - numpy==2.6.0
      - peft==0.22.0
      - pycountry==26.2.16
      - pydantic==2.14.4
      - safetensors==0.8.0
      - tensorboardx==2.6.5
      - torch==2.16.0
      - tqdm==4.70.2
      - transformers==5.27.1
