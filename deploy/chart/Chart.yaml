apiVersion: v2
name: setpoint
description: An event-driven autoscaler for model serving
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
