# Where each distribution differs from `containerd`. `host.paths` overrides these.
containerd:
  runtimeSocket: /run/containerd/containerd.sock
  kubeletRoot: /var/lib/kubelet
  podLogRoot: /var/log/pods
  containerLogRoot: /var/log/containers
  cniResultsRoot: /var/lib/cni/results
  netnsRoot: /var/run/netns
  multusRoot: /var/lib/cni/multus
  cgroupRoot: /sys/fs/cgroup
  stateDir: /var/lib/podspan/agent
aks: {}
crio: &crio
  runtimeSocket: /run/crio/crio.sock
  crioContainerRoot: /run/containers/storage/overlay-containers
  crioPullRoot: /var/tmp
eks: {}
gke: {}
k0s:
  runtimeSocket: /run/k0s/containerd.sock
  kubeletRoot: /var/lib/k0s/kubelet
k3s:
  runtimeSocket: /run/k3s/containerd/containerd.sock
microk8s:
  runtimeSocket: /var/snap/microk8s/common/run/containerd.sock
  kubeletRoot: /var/snap/microk8s/common/var/lib/kubelet
openshift: *crio
rke2:
  runtimeSocket: /run/k3s/containerd/containerd.sock
