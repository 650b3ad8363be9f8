version: v2
clean: true
inputs:
  - directory: ../../protos
plugins:
  - local: protoc-gen-ts_proto
    out: stubs
    opt:
      - outputServices=grpc-js
      - forceLong=bigint # Digests use all 64 bits.
      - importSuffix=.js
      - outputJsonMethods=false
      - useExactTypes=false
