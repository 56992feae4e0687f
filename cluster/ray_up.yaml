# `ray up cluster/ray_up.yaml`: a head that does no work, and up to eight GPU nodes on AWS.
# The nodes need access to the bucket in ray_config.yaml; Ray's default role for the head has it,
# and workers get it through the instance profile below.
cluster_name: rltst
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  head_image: rayproject/ray:2.61.0-py314-gpu
  worker_image: rayproject/ray:2.61.0-py314-gpu
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536", "--env AWS_REGION=us-west-2"]

available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g6e.2xlarge
      IamInstanceProfile: {Name: ray-autoscaler-v1}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

head_node_type: head
