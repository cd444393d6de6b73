package testutil

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// A Certificate is self-signed, for 127.0.0.1 and localhost. It serves as a server's
// certificate, a client's, and the authority of both.
type Certificate struct{ CertFile, KeyFile string }

// NewCertificate writes a new certificate and its key as PEM files.
func NewCertificate(t TB) Certificate {
	t.Helper()
	certPEM, keyPEM, err := selfSignedCertificate()
	Assert(t).NoError(err)
	dir := createTempDir(t)
	c := Certificate{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	Assert(t).NoError(errors.Join(os.WriteFile(c.CertFile, certPEM, 0o600), os.WriteFile(c.KeyFile, keyPEM, 0o600)))
	return c
}

// ServerArgs makes [StartServer], [StartSentinel] or [StartCluster] speak only TLS,
// and demand c of every client.
func (c Certificate) ServerArgs() []string {
	return []string{
		"--tls-cert-file", c.CertFile, "--tls-key-file", c.KeyFile, "--tls-ca-cert-file", c.CertFile,
		"--tls-replication", "yes", "--tls-cluster", "yes",
	}
}

// findCertificate reports whether args include a certificate's ServerArgs.
func findCertificate(args []string) (Certificate, bool) {
	c := Certificate{findArg(args, "--tls-cert-file"), findArg(args, "--tls-key-file")}
	return c, c.CertFile != ""
}

// newClientConfig returns a configuration that trusts c and presents it.
func (c Certificate) newClientConfig(t TB) *tls.Config {
	t.Helper()
	pair := Assert(t).Must(tls.LoadX509KeyPair(c.CertFile, c.KeyFile))
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return &tls.Config{RootCAs: roots, ServerName: loopback, Certificates: []tls.Certificate{pair}}
}

// A TLSServer is a [Server] that speaks only TLS, and asks clients for no certificate.
type TLSServer struct {
	*Server

	// TLSConfig is a client configuration that trusts the server, and has no certificate.
	TLSConfig *tls.Config
	// CAFile is the path of a PEM file that holds the certificate to trust.
	CAFile string
}

// StartTLSServer is like [StartServer], but with TLS.
func StartTLSServer(t TB, args ...string) *TLSServer {
	t.Helper()
	certificate := NewCertificate(t)
	s := StartServer(t, slices.Concat(certificate.ServerArgs(), []string{"--tls-auth-clients", "no"}, args)...)
	s.tlsConfig.Certificates = nil
	return &TLSServer{Server: s, TLSConfig: s.tlsConfig.Clone(), CAFile: certificate.CertFile}
}

func selfSignedCertificate() (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "latchkey test " + rand.Text()}, // OpenSSL finds an authority by name
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.ParseIP(loopback)},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(0, 1, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), nil
}
