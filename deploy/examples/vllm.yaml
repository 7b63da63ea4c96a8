# A small model on one GPU. It sets no `replicas`, so applying it again does not undo a scaling.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      enableServiceLinks: false  # A Service named vllm would set VLLM_PORT, which vLLM reads.
      terminationGracePeriodSeconds: 300  # The longest request that a scale-down waits for.
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          args: [--model, Qwen/Qwen2.5-0.5B-Instruct]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          lifecycle:
            preStop:  # vLLM aborts its requests on SIGTERM, so this hook holds the signal back until none is left.
              exec:
                command:
                  - python3
                  - -c
                  - |
                    import re, time, urllib.request
                    time.sleep(10)  # Routers take a moment to stop sending.
                    busy = re.compile(rb"^vllm:num_requests_(running|waiting)\b.* [1-9]\S*$", re.M)
                    while busy.search(urllib.request.urlopen("http://127.0.0.1:8000/metrics").read()):
                        time.sleep(1)
          resources:
            limits: {nvidia.com/gpu: 1}
