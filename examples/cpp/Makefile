# Needs Debian's g++, pkg-config, libgrpc++-dev, libprotobuf-dev and protobuf-compiler-grpc.
BUILD ?= build
PROTOS := ../../protos
SCHEMA := $(wildcard $(PROTOS)/gymwire/v1/*.proto)
STUBS := $(SCHEMA:$(PROTOS)/%.proto=$(BUILD)/%.pb.o) $(BUILD)/gymwire/v1/service.grpc.pb.o
COMPILE = $(CXX) -std=c++17 $(CXXFLAGS) -isystem $(BUILD) $(shell pkg-config --cflags grpc++ protobuf) -c

$(BUILD)/client: $(BUILD)/main.o $(STUBS)
	$(CXX) $^ $(shell pkg-config --libs grpc++ protobuf) -o $@

$(BUILD)/main.o: main.cc direct.h $(BUILD)/generated
	$(COMPILE) -Wall -Wextra $< -o $@

$(STUBS): $(BUILD)/generated
	$(COMPILE) $(@:.o=.cc) -o $@

$(BUILD)/generated: $(SCHEMA)
	mkdir -p $(BUILD)
	protoc -I$(PROTOS) --cpp_out=$(BUILD) --grpc_out=$(BUILD) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) $^
	touch $@
