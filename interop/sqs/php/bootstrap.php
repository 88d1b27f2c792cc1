<?php

// Debian's autoloaders, found on PHP's include path.
require_once 'Symfony/Component/EventDispatcher/autoload.php';
require_once 'Symfony/Component/Messenger/Bridge/AmazonSqs/autoload.php';
require_once 'Symfony/Component/PropertyAccess/autoload.php';
require_once 'Symfony/Component/Serializer/autoload.php';
require_once __DIR__.'/Job.php';
