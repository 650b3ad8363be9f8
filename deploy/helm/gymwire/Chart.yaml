apiVersion: v2
name: gymwire
description: Pools of Gymnasium and PettingZoo environments over gRPC
type: application
version: 0.1.0
appVersion: "0.1.0"
# The preStop sleep action is on by default from this version.
kubeVersion: ">=1.30.0-0"
