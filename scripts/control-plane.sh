# shellcheck shell=bash
# A throwaway etcd and kube-apiserver, for the scripts that source this.

step() { printf '\n==> %s\n' "$*"; }

# Stops the newest first, so that none complains of losing what it depends on.
clean_up() {
    local pid
    trap '' INT TERM HUP
    for pid in $started; do
        kill -KILL "$pid" || true
        wait "$pid" || true
    done 2>/dev/null
    rm -rf "$dir"
}

# start NAME COMMAND...: runs it in the background, logging to NAME.log, and sets $pid.
start() {
    "${@:2}" >"$1.log" 2>&1 </dev/null &
    pid=$! started="$! $started"
}

# await NAME COMMAND...: waits for the command to succeed, while NAME, which was started last, still runs.
await() {
    local deadline=$((SECONDS + 90))
    until "${@:2}" >/dev/null 2>&1; do
        if ((SECONDS > deadline)) || ! kill -0 "$pid" 2>/dev/null; then
            echo "${0##*/}: gave up waiting for $1. The end of its log:" >&2
            tail -n 20 "$1.log" >&2
            exit 1
        fi
        sleep 0.1
    done
}

start_cluster() {
    # Below the ephemeral range, where a port is seldom taken.
    local port=$((12000 + RANDOM % 20000)) token
    token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    echo "$token,demo,demo,system:masters" >tokens.csv
    # Sockets in our private folder, because etcd lets anyone in.
    start etcd env ETCD_UNSUPPORTED_ARCH=arm64 etcd --data-dir=etcd --unsafe-no-fsync \
        --listen-client-urls=unix://client:0 --advertise-client-urls=unix://client:0 --listen-peer-urls=unix://peer:0
    await etcd test -S client:0
    start kube-apiserver kube-apiserver --etcd-servers=unix://client:0 --cert-dir=pki \
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port="$port" --endpoint-reconciler-type=none \
        --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 \
        --service-account-key-file=pki/apiserver.key --service-account-signing-key-file=pki/apiserver.key \
        --service-account-issuer=https://kubernetes.default.svc --disable-admission-plugins=ServiceAccount
    cat >kubeconfig <<EOF
apiVersion: v1
kind: Config
current-context: demo
clusters: [{name: demo, cluster: {server: "https://127.0.0.1:$port", certificate-authority: pki/apiserver.crt}}]
users: [{name: demo, user: {token: "$token"}}]
contexts: [{name: demo, context: {cluster: demo, user: demo}}]
EOF
    await kube-apiserver grep -q 'Serving securely' kube-apiserver.log
    await kube-apiserver kubectl get --raw=/readyz
    await kube-apiserver kubectl get namespace default kube-system
}

# Moves to a new folder, $dir, which goes when the script ends.
enter_scratch() {
    started=
    dir=$(mktemp -d "${TMPDIR:-/tmp}/towline-${0##*/}.XXXXXX")
    trap clean_up EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
    cd "$dir" || exit
    # None of the user's settings may lead to a real cluster or repository.
    unset "${!TOWLINE_@}" "${!KUBERNETES_@}" "${!ETCD_@}" "${!GIT_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
    export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/kubectl
}
