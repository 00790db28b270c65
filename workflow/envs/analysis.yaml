channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - h5py==3.16.0
      - huggingface-hub==2.9.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.6.0
      - openai==3.77.0
      - pandas==3.1.2
      - pycountry==26.2.16
      - pydantic==2.14.4
      - safetensors==0.8.0
      - scikit-learn==1.10.0
      - scipy==1.18.1
      - seaborn==0.13.2
      - tqdm==4.70.2
