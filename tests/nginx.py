import socket

from taskqueues.local.child import Child
from tests.support import free_port, program

CONF = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{ listen 127.0.0.1:{port} {protocol}; {server} }}
}}
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_nginx(cluster, folder, server, protocol=""):
    """Return its port."""
    conf, port = folder / "nginx.conf", free_port()
    conf.write_text(CONF.format(port=port, protocol=protocol, server=server))
    argv = [program("nginx"), "-p", folder, "-c", conf, "-e", "stderr"]
    nginx = Child("nginx", argv, cluster.logs / "nginx.log", ready=lambda: is_listening(port))
    cluster.roles.append(nginx)
    nginx.start()
    nginx.wait_ready()
    return port
