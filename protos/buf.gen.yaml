# Stubs for four languages, into build/: run `buf generate` in this folder, with the plugins that you
# need. examples/typescript has its own template. Debian's plugins are in protobuf-compiler-grpc,
# protobuf-compiler-grpc-java-plugin, protoc-gen-go and protoc-gen-go-grpc.
version: v2
managed:
  enabled: true
  disable:
    - file_option: java_package
    - file_option: csharp_namespace
  override:
    # Your own Go module.
    - file_option: go_package_prefix
      value: example.com/yours/stubs
plugins:
  - protoc_builtin: cpp
    out: build/cpp
  - local: grpc_cpp_plugin
    out: build/cpp
  # Messages only. In a .NET project, the Grpc.Tools package generates the service too.
  - protoc_builtin: csharp
    out: build/csharp
  - local: protoc-gen-go
    out: build/go
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: build/go
    opt: paths=source_relative
  - protoc_builtin: java
    out: build/java
  - local: grpc_java_plugin
    out: build/java
