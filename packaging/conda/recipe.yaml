# rattler-build build --recipe packaging/conda --output-dir target/conda
package:
  name: ferrywire
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - cargo xtask dist
    # A folder of its own, since in lib and include it would overwrite conda's ucx package.
    - mkdir -p $PREFIX/opt $PREFIX/bin
    - cp -a ${CARGO_TARGET_DIR:-target}/dist $PREFIX/opt/ferrywire
    - ln -s ../opt/ferrywire/bin/ferrywire $PREFIX/bin/ferrywire

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - ${{ compiler('rust') }}
    - tar

tests:
  - script:
      - ferrywire info
      - ferrywire run -- true
      - UCX_NET_DEVICES=lo ferrywire perf --seconds 0.005
  - package_contents:
      files:
        - opt/ferrywire/include/ucp/api/ucp.h
        - opt/ferrywire/lib/ferrywire-ucx/ucx.pc

about:
  summary: GPU-aware point-to-point communication, and a drop-in for UCX's libucp
  license: MIT OR Apache-2.0
  license_file:
    - LICENSE-APACHE
    - LICENSE-MIT
