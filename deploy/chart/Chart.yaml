apiVersion: v2
name: stockade
description: Self-hosted sandboxes for AI agents, as gateways and workers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">= 1.30.0-0"
