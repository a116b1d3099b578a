# TVM, Halide and IREE, from PyPI. benchmarks/tuning uses this environment too.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - apache-tvm==0.27.0.post1
      - apache-tvm-ffi==0.1.14.post1  # with 0.1.16, which TVM allows, it crashes on its first task
      - halide==21.0.0
      - iree-base-compiler==3.14.0
      - iree-base-runtime==3.14.0
      - numpy==2.4.6
      - onnx==1.22.0
      # What TVM's MetaSchedule imports.
      - cloudpickle==3.1.3
      - psutil==7.2.2
      - pytest==9.2.0
      - scipy==1.17.1
      - tornado==6.6.2
      - xgboost-cpu==3.2.0
