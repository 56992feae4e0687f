# `kubectl apply -f cluster/rayjob.yaml`: the paper's run on KubeRay, on up to eight GPUs.
# Set `working_dir` to a zip of this repository (`git archive -o rltst.zip HEAD`), and put the
# bucket's AWS_* variables in a secret named rltst-storage.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rltst
spec:
  entrypoint: python -m tst_train run ray_config.yaml
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a new attempt resumes from the run folder
  runtimeEnvYAML: |
    working_dir: s3://my-bucket/rltst.zip
    pip: ["rltst @ file://${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"]
    config: {setup_timeout_seconds: 1800}
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: rayproject/ray:2.61.0-py314-gpu
              envFrom: [{secretRef: {name: rltst-storage}}]
              resources:
                limits: {cpu: "4", memory: 24Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: rayproject/ray:2.61.0-py314-gpu
                envFrom: [{secretRef: {name: rltst-storage}}]
                resources:
                  limits: {cpu: "8", memory: 48Gi, nvidia.com/gpu: 1}
