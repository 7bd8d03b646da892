"""The names of the fields that kops 1.36 has, in either API version. `kops replace` drops any other in silence."""

RELEASE = "kops 1.36"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MANIFEST = _names("apiVersion kind metadata spec status")
GROUP_SPEC = _names("""
    additionalSecurityGroups additionalUserData associatePublicIP associatePublicIp autoscale
    autoscalePriority capacityRebalance cloudLabels compressUserData containerd cpuCredits
    detailedInstanceMonitoring externalLoadBalancers fileAssets gcpProvisioningModel guestAccelerators hooks
    iam image instanceInterruptionBehavior instanceMetadata instanceProtection kubelet machineType manager
    maxInstanceLifetime maxPrice maxSize minSize mixedInstancesPolicy nodeLabels packages role rollingUpdate
    rootVolume rootVolumeDeleteOnTermination rootVolumeEncryption rootVolumeEncryptionKey rootVolumeIops
    rootVolumeOptimization rootVolumeSize rootVolumeThroughput rootVolumeType securityGroupOverride
    spotDurationInMinutes subnets suspendProcesses sysctlParameters taints tenancy updatePolicy volumeMounts
    volumes warmPool zones
""")
KUBELET = _names("""
    allowPrivileged allowedUnsafeSysctls anonymousAuth apiServers authenticationTokenWebhook
    authenticationTokenWebhookCacheTTL authenticationTokenWebhookCacheTtl authorizationMode babysitDaemons
    bootstrapKubeconfig cgroupDriver cgroupRoot clientCaFile cloudProvider clusterDNS clusterDomain
    configureCbr0 containerLogMaxFiles containerLogMaxSize cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy
    crashLoopBackOffMaxContainerRestartPeriod dockerDisableSharedPID enableCadvisorJsonEndpoints
    enableCustomMetrics enableDebuggingHandlers enforceNodeAllocatable eventBurst eventQPS eventRecordQPS
    evictionHard evictionMaxPodGracePeriod evictionMinimumReclaim evictionPressureTransitionPeriod
    evictionSoft evictionSoftGracePeriod experimentalAllocatableIgnoreEviction
    experimentalAllowedUnsafeSysctls failSwapOn featureGates hairpinMode hostnameOverride
    housekeepingInterval imageGCHighThresholdPercent imageGCLowThresholdPercent imageMaximumGCAge
    imageMinimumGCAge imagePullProgressDeadline kernelMemcgNotification kubeAPIQPS kubeReserved
    kubeReservedCgroup kubeconfigPath kubeletCgroups logFormat logLevel maxParallelImagePulls maxPods
    memorySwapBehavior networkPluginMTU networkPluginName nodeLabels nodeLeaseDurationSeconds
    nodeStatusUpdateFrequency nonMasqueradeCIDR nvidiaGPUs podCIDR podInfraContainerImage podManifestPath
    podPidsLimit protectKernelDefaults readOnlyPort reconcileCIDR registerNode registerSchedulable
    registryBurst registryPullQPS requireKubeconfig resolvConf rootDir rotateCertificates runtimeCgroups
    runtimeRequestTimeout seccompDefault seccompProfileRoot serializeImagePulls shutdownGracePeriod
    shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout systemCgroups systemReserved
    systemReservedCgroup taints tlsCertFile tlsCipherSuites tlsMinVersion tlsPrivateKeyFile
    topologyManagerPolicy volumePluginDirectory volumeStatsAggPeriod
""")
CLUSTER_SPEC = _names("""
    DisableSubnetTags additionalNetworkCIDRs additionalPolicies additionalSans addons api assets
    authentication authorization awsLoadBalancerController certManager channel cloudConfig
    cloudControllerManager cloudLabels cloudProvider clusterAutoscaler clusterDNSDomain configBase
    configStore containerRuntime containerd controlPlaneKubelet dnsControllerGossipConfig dnsZone docker
    egressProxy encryptionConfig etcdClusters externalDNS externalDns externalPolicies fileAssets
    gossipConfig hooks iam isolateMasters karpenter keyStore kubeAPIServer kubeControllerManager kubeDNS
    kubeProxy kubeScheduler kubelet kubernetesApiAccess kubernetesVersion masterInternalName masterKubelet
    masterPublicName metricsServer networkCIDR networkID networking nodeAuthorization nodePortAccess
    nodeProblemDetector nodeTerminationHandler nonMasqueradeCIDR ntp packages podCIDR podIdentityWebhook
    project rollingUpdate secretStore serviceAccountIssuerDiscovery serviceClusterIPRange snapshotController
    sshAccess sshKeyName subnets sysctlParameters target topology updatePolicy useHostCertificates warmPool
""")
