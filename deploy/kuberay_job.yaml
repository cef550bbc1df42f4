# An example that has NOT been run. Build an image with raylearn, its s3 extra and your env installed.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raylearn-cartpole
spec:
  # A retried job continues from the last checkpoint in the bucket.
  entrypoint: >-
    python -m raylearn.train --algo dqn --env CartPole-v1 --resume-if-exists
    output=s3://your-bucket/cartpole rollout.workers=8 resources.worker.CPU=1 resources.learner.CPU=1
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    # Ray needs a token. With these, KubeRay 1.6 or newer makes one and gives it to every pod.
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      # With no CPUs on offer, the head is left to the driver and to Ray's own processes.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: your-image
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 3
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: your-image
                resources:
                  limits: {cpu: "4", memory: 8Gi}
