# Corefiles that are run on CoreDNS and on nodens, which are both asked every question below. `files` lie beside the Corefile.
#
# /etc/resolv.conf, FIRST and SECOND stand for three upstreams, each with addresses of its own for every name. CLUSTER stands for
# kubeadm's `kubernetes` block. They deny names that start with `missing`, and have no AAAA for those that start with `v4`.
# In a question, a name without a final dot is under cluster.local, and an address stands for its reverse name.
# ALICE and BOB stand for the two clients.
questions:
- web.shop.svc A
- web.shop.svc AAAA
- _http._tcp.web.shop.svc SRV
- dual.shop.svc A
- dual.shop.svc AAAA
- db.shop.svc A
- db-0.db.shop.svc A
- billing.shop.svc A
- posts.blog.svc A
- ghost.shop.svc A
- ghost.shop.svc AAAA
- 10-244-3-3.shop.pod A
- 10-244-9-9.shop.pod A
- mail.legacy A
- missing.legacy A
- web.shop.svc.k8s.test. A
- 10.96.1.10 PTR
- 10.244.2.10 PTR
- 10.244.9.9 PTR
- 10.100.0.1 PTR
- 172.16.5.1 PTR
- 172.32.5.1 PTR
- 192.0.2.4 PTR
- 2001:db8::77 PTR
- www.vendor.test. A
- www.vendor.test. AAAA
- www.vendor.test. TXT
- v4.vendor.test. AAAA
- missing.vendor.test. A
- corp.test. A
- db.corp.test. A
- db.corp.test. AAAA
- WWW.Corp.Test. A
- www.corp.test. AAAA
- v4.corp.test. AAAA
- www.lab.corp.test. A
- www.notcorp.test. A
- ads.test. A
- pixel.ads.test. A
- pixel.ads.test. AAAA
- pixel.ads.test. TXT
- good.ads.test. A
- apps.test. A
- web.apps.test. A
- web.apps.test. AAAA
- dual.apps.test. AAAA
- db-0.db.apps.test. A
- ghost.apps.test. A
- web.apps.test.shop.svc A
- web.myapps.test. A
- web.shop.edge.test. A
- gateway.shop.edge.test. A
- _http._tcp.web.shop.edge.test. SRV
- www.edge.test. A

cases:
  as kubeadm has it:
    corefile: |
      .:53 {
        errors
        CLUSTER
        forward . /etc/resolv.conf {
          max_concurrent 1000
        }
        cache 30
        loadbalance
      }

  stub domains, one within another, and a network as a zone:
    corefile: |
      .:53 {
        CLUSTER
        forward . /etc/resolv.conf
      }
      corp.test:53 172.16.0.0/12:53 {
        forward . FIRST {
          force_tcp
        }
        cache 10
      }
      lab.corp.test:53 {
        forward . SECOND
      }

  a stub domain that goes back to the node's resolvers:
    corefile: |
      .:53 {
        CLUSTER
        forward . FIRST
      }
      corp.test:53 {
        forward . /etc/resolv.conf
      }

  a stub domain beneath the cluster domain:
    corefile: |
      .:53 {
        CLUSTER
        forward . FIRST
      }
      legacy.cluster.local:53 {
        forward . FIRST
      }

  no root block:
    corefile: |
      cluster.local:53 in-addr.arpa:53 ip6.arpa:53 {
        kubernetes {
          pods insecure
        }
      }
      corp.test:53 vendor.test:53 {
        forward . FIRST
      }

  another cluster domain, and no pod records:
    corefile: |
      .:53 {
        kubernetes k8s.test in-addr.arpa ip6.arpa {
          ttl 30
          fallthrough in-addr.arpa ip6.arpa
        }
        forward . FIRST
      }

  reverse zones without fallthrough:
    corefile: |
      .:53 {
        kubernetes cluster.local cluster.local 10.244.0.0/16 10.96.0.0/12 {
        }
        forward . /etc/resolv.conf
      }

  fallthrough for part of the reverse tree:
    corefile: |
      .:53 {
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          fallthrough 172.in-addr.arpa
        }
        forward . FIRST
      }

  fallthrough for every name:
    corefile: |
      .:53 {
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          pods insecure
          fallthrough
        }
        forward . FIRST
      }

  fallthrough for a zone in the cluster domain:
    corefile: |
      .:53 {
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          fallthrough legacy.cluster.local in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
      }

  some namespaces:
    corefile: |
      .:53 {
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          namespaces blog
          namespaces default
          pods insecure
          fallthrough in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
      }

  namespaces by their labels:
    corefile: |
      .:53 {
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          namespace_labels dns notin (public)
          fallthrough in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
      }

  Services by their labels:
    corefile: |
      .:53 {
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          labels tier in (front, middle)
          fallthrough in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
      }

  verified pods, and no empty Services:
    corefile: |
      .:53 {
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          pods verified
          ignore empty_service
          fallthrough in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
      }

  external addresses:
    corefile: |
      .:53 {
        CLUSTER
        k8s_external edge.test
        forward . /etc/resolv.conf
      }

  hosts with a made-up file, some outside its zones and one in another block:
    corefile: |
      .:53 {
        CLUSTER
        hosts absent.hosts corp.test cluster.local {
          192.0.2.4 db.corp.test
          2001:db8::4 db.corp.test
          192.0.2.5 www.vendor.test
          192.0.2.6 www.lab.corp.test
          192.0.2.7 posts.blog.svc.cluster.local
          fallthrough
        }
        forward . /etc/resolv.conf
      }
      lab.corp.test:53 {
        forward . FIRST
      }

  a hosts file, and imports by pattern:
    files:
      NodeHosts: "192.0.2.4 db.corp.test # the first node\n"
      custom/names.override: "rewrite name apps.test web.shop.svc.cluster.local\n"
      custom/vendor.server: "vendor.test:53 {\n  forward . FIRST\n}\n"
      custom/unused.txt: "whoami\n"
    corefile: |
      .:53 {
        CLUSTER
        hosts NodeHosts {
          ttl 60
          fallthrough
        }
        import custom/*.override
        forward . /etc/resolv.conf
      }
      import custom/*.server

  snippets:
    corefile: |
      (private) {
        forward . SECOND
        cache 5
      }
      .:53 {
        CLUSTER
        forward . FIRST
      }
      corp.test:53 {
        import private
      }
      ads.test:53 {
        import private
      }

  the first rewrite wins:
    corefile: |
      .:53 {
        rewrite name exact db.corp.test posts.blog.svc.cluster.local
        rewrite name suffix .apps.test .shop.svc.cluster.local answer auto
        rewrite name web.apps.test www.vendor.test
        rewrite name suffix .corp.test .vendor.test
        CLUSTER
        forward . /etc/resolv.conf
      }

  suffixes as regular expressions:
    corefile: |
      .:53 {
        rewrite stop {
          name regex ^(.*)\.apps\.test\.$ {1}.shop.svc.cluster.local
          answer name (.*)\.shop\.svc\.cluster\.local\.$ {1}.apps.test
        }
        rewrite name regex ^(.*\.)?corp\.test\.$ {1}vendor.test answer auto
        rewrite name regex .*\.ads\.test\.$ web.shop.svc.cluster.local
        CLUSTER
        forward . /etc/resolv.conf
      }

  rewrites in a stub domain's block, which never sees the other's names:
    corefile: |
      .:53 {
        rewrite name db.corp.test web.shop.svc.cluster.local
        CLUSTER
        forward . /etc/resolv.conf
      }
      corp.test:53 {
        rewrite name www.corp.test www.lab.corp.test
        rewrite name www.vendor.test db.corp.test
        forward . FIRST
      }
      apps.test:53 {
        rewrite name suffix .apps.test .shop.svc.cluster.local answer auto
        CLUSTER
        forward . /etc/resolv.conf
      }

  denied zones, which come before hosts wherever they stand:
    corefile: |
      .:53 {
        hosts {
          192.0.2.8 good.ads.test
          fallthrough
        }
        forward . /etc/resolv.conf
        CLUSTER
        template ANY ANY ads.test 172.16.0.0/12 {
          rcode NXDOMAIN
        }
        template IN ANY . {
          match (^|[.])corp\.test\.$
          rcode REFUSED
          fallthrough
        }
      }
      lab.corp.test:53 {
        forward . FIRST
      }

  no AAAA in one zone, but for a block within it:
    corefile: |
      .:53 {
        CLUSTER
        template IN AAAA vendor.test corp.test {
          rcode NOERROR
        }
        forward . /etc/resolv.conf
      }
      db.corp.test:53 {
        forward . FIRST
      }

  every name under a suffix to an address:
    corefile: |
      .:53 {
        CLUSTER
        template IN A apps.test {
          match .*\.apps\.test
          answer "{{ .Name }} 60 IN A 192.0.2.10" "{{ .Name }} 60 IN A 192.0.2.11"
          fallthrough
        }
        template IN AAAA apps.test {
          rcode NOERROR
        }
        hosts {
          192.0.2.9 ghost.apps.test
          fallthrough
        }
        forward . /etc/resolv.conf
      }

  access lists for zones:
    corefile: |
      .:53 {
        acl ads.test {
          block
        }
        acl corp.test {
          filter type AAAA
        }
        CLUSTER
        forward . /etc/resolv.conf
      }

  an access list that shuts the node and one client out:
    corefile: |
      .:53 {
        acl {
          allow net ALICE
          block
        }
        CLUSTER
        forward . /etc/resolv.conf
      }

  a log of errors:
    corefile: |
      .:53 {
        log . {
          class error
        }
        CLUSTER
        forward . /etc/resolv.conf
      }

  no AAAA at all:
    corefile: |
      .:53 {
        CLUSTER
        template ANY AAAA {
          rcode NOERROR
        }
        forward . /etc/resolv.conf
      }

  AAAA rewritten to A:
    corefile: |
      .:53 {
        CLUSTER
        forward . /etc/resolv.conf
      }
      corp.test:53 {
        rewrite stop type AAAA A
        forward . FIRST
      }

  DNS64:
    corefile: |
      .:53 {
        CLUSTER
        forward . /etc/resolv.conf
      }
      vendor.test:53 {
        dns64 2001:db8:64::/96
        forward . FIRST
      }
      corp.test:53 {
        dns64 {
          translate_all
        }
        forward . SECOND
      }

  a regular expression without anchors:
    corefile: |
      .:53 {
        rewrite name regex (.*)\.apps\.test {1}.shop.svc.cluster.local answer auto
        CLUSTER
        forward . /etc/resolv.conf
      }

  a suffix without its dot:
    corefile: |
      .:53 {
        rewrite name suffix corp.test vendor.test
        CLUSTER
        forward . /etc/resolv.conf
      }

  a rewritten name stays in its block:
    corefile: |
      .:53 {
        CLUSTER
        forward . /etc/resolv.conf
      }
      corp.test:53 {
        rewrite name www.corp.test web.shop.svc.cluster.local
        forward . FIRST
      }

  a template for A alone, and one for a CNAME:
    corefile: |
      .:53 {
        CLUSTER
        template IN A ads.test {
          answer "{{ .Name }} 60 IN A 192.0.2.10"
        }
        template IN ANY lab.corp.test {
          answer "{{ .Name }} 60 IN CNAME web.shop.svc.cluster.local."
        }
        forward . /etc/resolv.conf
      }

  hosts without fallthrough, and a block without forward:
    corefile: |
      .:53 {
        CLUSTER
        forward . /etc/resolv.conf
      }
      lab.corp.test:53 {
        hosts {
          192.0.2.3 printer.lab.corp.test
        }
        forward . FIRST
      }
      apps.test:53 {
        errors
      }

  an exception that nothing else takes:
    corefile: |
      .:53 {
        CLUSTER
        forward . FIRST {
          except lab.corp.test
        }
      }

  a second cluster domain, and no reverse zones:
    corefile: |
      .:53 {
        kubernetes cluster.local k8s.test {
        }
        forward . /etc/resolv.conf
      }

  a namespace that another server has:
    corefile: |
      .:53 {
        CLUSTER
        forward . /etc/resolv.conf
      }
      blog.svc.cluster.local:53 {
        forward . FIRST
      }
