"""A certificate authority of the test's own, with a server's and a client's certificate."""

import trustme
from cryptography.hazmat.primitives import serialization


def write_certificates(folder):
    """Writes `ca.crt`, `stranger.crt` (another authority), and a `.crt`, `.key` and `.pem` (both) for each party."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    trustme.CA().cert_pem.write_to_path(folder / "stranger.crt")
    for party in "server", "client":
        leaf = authority.issue_cert(
            "127.0.0.1", common_name="anabranch" if party == "client" else party, key_type=trustme.KeyType.RSA
        )
        # Kafka reads only PKCS #8.
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        certificate = leaf.cert_chain_pems[0].bytes()
        for suffix, content in {"crt": certificate, "key": key, "pem": key + certificate}.items():
            (folder / f"{party}.{suffix}").write_bytes(content)
