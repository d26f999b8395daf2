# The chart values that 0.3.0 added to format 1.
checkSettings: false
teardownNodes: [node-a]
removeNodeLocalDNS: true
image:
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
commonLabels: {team: mark01}
extraEnv: [{name: NOTE, value: mark02}]
extraVolumes: [{name: own, configMap: {name: mark03}}]
extraVolumeMounts: [{name: own, mountPath: /mark04}]
podSecurityContext: {seLinuxOptions: {type: mark05}}
securityContext: {appArmorProfile: {type: Localhost, localhostProfile: mark06}, readOnlyRootFilesystem: false}
serviceAccount: {create: true, name: mark07, annotations: {role: mark08}}
updateStrategy: {type: OnDelete}
rollout: {settings: true}
