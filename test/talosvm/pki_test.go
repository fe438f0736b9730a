//go:build node

package talosvm

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

// authority is one of the cluster's, and the path of its files without ".crt" or ".key".
type authority struct {
	*node.Node
	path string
}

// readAuthority takes one from the secrets that talosctl has made.
func readAuthority(n *node.Node, name string) authority {
	var secrets struct{ Certs map[string]map[string]string }
	n.Must(yaml.Unmarshal([]byte(n.Read("secrets.yaml")), &secrets))
	a := authority{n, "/tmp/" + name}
	for kind, encoded := range secrets.Certs[name] {
		content, err := base64.StdEncoding.DecodeString(encoded)
		n.Must(err)
		n.Write(a.path+"."+kind, string(content))
	}
	return a
}

func (a authority) sign(request *x509.CertificateRequest) []byte {
	pair, err := tls.LoadX509KeyPair(a.path+".crt", a.path+".key")
	a.Must(err)
	signed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: request.Subject, DNSNames: request.DNSNames, IPAddresses: request.IPAddresses,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, pair.Leaf, request.PublicKey, pair.PrivateKey)
	a.Must(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
}

// issue returns a file with a key and a certificate for all that the workstation serves, which a kubelet obeys too.
func (a authority) issue() string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	a.Must(err)
	encoded, err := x509.MarshalECPrivateKey(key)
	a.Must(err)
	certificate := a.sign(&x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "workstation", Organization: []string{"system:masters"}}, PublicKey: key.Public(),
		DNSNames: registryHosts, IPAddresses: []net.IP{net.ParseIP(gateway), net.ParseIP(kube.ServiceAddress), net.IPv4(127, 0, 0, 1)},
	})
	a.Write(a.path+".pem", string(certificate)+string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encoded})))
	return a.path + ".pem"
}

// serve answers with TLS until the test ends.
func (a authority) serve(address string, handler http.Handler) {
	listener, err := net.Listen("tcp", address)
	a.Must(err)
	pair := a.issue()
	certificate, err := tls.LoadX509KeyPair(pair, pair)
	a.Must(err)
	server := http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	go server.ServeTLS(listener, "", "") //nolint:errcheck // its clients tell
}

// trustd stands in for a control plane node's, whose one gRPC method signs the certificate of a worker's API.
func (a authority) trustd(w http.ResponseWriter, r *http.Request) {
	const caField, certificateField = 1, 2
	message, _ := io.ReadAll(r.Body)
	// After gRPC's five bytes comes the request's one field.
	_, tagSize := protowire.ConsumeVarint(message[5:])
	field, _ := protowire.ConsumeBytes(message[5+tagSize:])
	block, _ := pem.Decode(field)
	request, err := x509.ParseCertificateRequest(block.Bytes)
	a.Must(err)
	answer := protowire.AppendString(protowire.AppendTag(nil, caField, protowire.BytesType), a.Read(a.path+".crt"))
	answer = protowire.AppendBytes(protowire.AppendTag(answer, certificateField, protowire.BytesType), a.sign(request))
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(answer))), answer...))
}
